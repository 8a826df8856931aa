"""The link predictor against a plain version: eager autograd, and geoopt's dense RiemannianAdam."""

import functools
import itertools

from benchmarks.harness import Contender, race


def time_kg(args):
    for growth, steps in (1, 30), (10, 5):
        for optimizer in "riemannian_adam", "rsam":
            sides = [
                Contender(build_steps, args.graph, growth, optimizer, steps, plain)
                for plain in (False, True)
            ]
            (ours, *_), (plain, *_) = race(sides, range(2))
            print(
                f"entities × {growth}, {optimizer}: {plain / ours:.1f} × as fast "
                f"({1000 * ours / steps:.1f} ms / {1000 * plain / steps:.1f} ms a step)",
                flush=True,
            )
        sides = [Contender(build_ranking, args.graph, growth, plain) for plain in (False, True)]
        (ours, memory, _), (plain, *_) = race(sides, range(1), warm_up=())
        print(
            f"entities × {growth}, ranking valid: "
            f"{plain / ours:.1f} × as fast ({ours:.2f} s / {plain:.2f} s), {memory:.2f} GB",
            flush=True,
        )


def load(path, growth, optimizer="rsam"):
    """The graph, with entities added that occur in no fact, and a trainer for it."""
    from hyper_mt.kg.graph import Graph
    from hyper_mt.kg.settings import GraphSettings
    from hyper_mt.kg.training import GraphTrainer

    graph = Graph.read(path)
    graph = Graph(graph.entities * growth, graph.relations, graph.splits)
    return graph, GraphTrainer(graph, GraphSettings.from_recipe("wn18rr", optimizer=optimizer))


def build_steps(path, growth, optimizer, steps, plain):
    import geoopt

    from hyper_mt import RiemannianSAM
    from hyper_mt.support.memory import reuse_freed_memory

    _, trainer = load(path, growth, optimizer)
    if plain:
        use_definitions()
        trainer.model.forward = functools.partial(plain_scores, trainer.model)
        adam = geoopt.optim.RiemannianAdam(trainer.model.parameters(), trainer.settings.lr)
        trainer.optimizer = RiemannianSAM(
            adam, trainer.optimizer.rho, max_grad_norm=trainer.settings.clip_norm
        )
    else:
        reuse_freed_memory(of_any_size=True)
    all_batches = trainer.batches
    trainer.batches = lambda epoch: itertools.islice(all_batches(epoch), steps)
    return trainer.run_epoch


def use_definitions():

    from hyper_mt.ops.dispatch import KERNELS_ON

    KERNELS_ON.set(False)


def plain_scores(model, heads, relations, tails):
    from hyper_mt.geometry.lorentz import inner, with_time
    from hyper_mt.ops.lift import lift

    z = (model.matrices[relations] @ model.points[heads, :, None])[..., 0] + with_time(
        model.shifts[relations], 0.0
    )
    moved = lift(z, z.new_tensor(model.settings.max_scale))
    return (
        2 * inner(moved[:, None], model.points[tails])[..., 0]
        + model.offsets(heads, moved)
        + model.tail_bias[tails]
    )


def build_ranking(path, growth, plain):
    import torch

    from hyper_mt.kg.graph import SPLITS, Answers
    from hyper_mt.kg.ranking import filtered_ranks

    graph, trainer = load(path, growth)
    model, facts, known = trainer.model, graph.both_ways("valid"), Answers(graph, SPLITS)
    filtered_ranks(model, facts[:10], known)

    @torch.no_grad()
    def count_rivals(_):
        for chunk in facts.split(100):
            scores = model.against_all(model.queries(*chunk.T[:2]), *chunk.T[:2])
            true = scores.gather(1, chunk[:, 2:])
            scores[known.of(chunk)] = -torch.inf
            (scores > true).sum(1).add((scores >= true).sum(1))

    return count_rivals if plain else lambda _: filtered_ranks(model, facts, known)
