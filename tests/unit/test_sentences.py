"""Taking a line apart for the model, and putting its translation together."""

import string

import pytest

from hyper_mt.data.sentences import find_openers, join_sentences, split_sentences
from hyper_mt.decoding.carrying import Carrier, put_back

KNOWN = string.ascii_letters + " .,'()我喜欢你们。"


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("de", ["Am 3. Mai kam Dr. Lang.", "Er ging z.B. heim!"]),
        ("de", ["der hund rennt .", "die katze schläft ."]),
        ("en", ["See https://a.org/b?c=d.", "It costs 3.50 a day."]),
        ("en", ["See https://a.org/b?C=1!D or www.Example.org now.", "www.a.org has it."]),
        ("de", ["Es sind ca. 120 cm, siehe Nr. 5 und Abs. 2 unten.", "3 Leute gingen."]),
        ("xx", ["One here.", "Two there?"]),
    ],
)
def test_a_paragraph_is_split_and_joined(language, sentences):
    paragraph = " ".join(sentences)
    assert split_sentences(paragraph, language) == sentences
    assert join_sentences(sentences) == paragraph


def test_chinese_sentences_have_no_space_between_them():
    assert join_sentences(split_sentences("我喜欢你。你喜欢我！", "zh")) == "我喜欢你。你喜欢我！"


def test_a_sentence_without_its_period_ends_before_a_word_that_only_opens_one():
    openers = find_openers(["The dog sees Anna.", "Anna runs."] * 10 + ["Rare words."])
    assert openers == {"The"}
    assert split_sentences("A cat sees Anna The dog runs off", "en", openers) == [
        "A cat sees Anna",
        "The dog runs off",
    ]
    for whole in "A Cat Sees Anna The Dog Runs Off", "He read the book: The dog runs off":
        assert split_sentences(whole, "en", openers) == [whole]


@pytest.mark.parametrize(
    ("line", "for_model"),
    [
        ("I love you ❤️", "I love you"),
        ("👩‍👩‍👧 A family walks.", "A family walks."),
        ("Write to a.b@c-d.org, or call.", "Write to, or call."),
        ("See https://a.org/b_(c)?d=1.", "See."),
        ("It is (at www.a.de) now", "It is (at ) now"),
        ("Go to example.com/a today", "Go to today"),
        ("Mister Dvořák plays well.", "Mister plays well."),
        ("It costs 1.234,56 now", "It costs now"),
        ("He said «yes» to me", "He said yes to me"),
        ("He wrote שלום, עולם there", "He wrote there"),
        ("Really now!", "Really now"),
        ("我喜欢猫们。", "我喜欢们。"),
    ],
)
def test_what_is_taken_out_goes_back_where_it_was(line, for_model):
    rest, carried = Carrier(KNOWN.__contains__).take_out(line)
    assert rest.split() == for_model.split()
    assert put_back(for_model, carried).replace(" )", ")") == line


@pytest.mark.parametrize("line", ["שלום.", "🙂", "https://a.org", "...", "2024 שלום"])
def test_nothing_is_left_of_a_line_with_nothing_known(line):
    assert Carrier(KNOWN.__contains__).take_out(line)[0] == ""


def test_another_space_or_apostrophe_is_no_content():
    assert Carrier(KNOWN.__contains__).take_out("it’s\xa0here") == ("it's here", [])
