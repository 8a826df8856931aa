"""From text as people save it to subword ids."""
