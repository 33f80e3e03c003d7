"""The heading under which `--help` lists each of an agent's settings: that of its part."""

from collections.abc import Iterator

from jaxrl.agents.recipes.blueprint import Choice, Keyword, Node, Part, children

_COMMON = "learning_rate", "gamma", "hidden", "batch_size", "rollout_length", "memory", "preset"
_OTHERWISE = "Update"
# For each topic, the ends of the names of the modules that hold its parts.
_MODULES = {
    "Search": ("planning.search",),
    "Exploration": ("exploration",),
    "Policy": ("actions", "actors"),
    "Network": ("networks", "network", "heads", "torsos", "normalized", "latent", "planning"),
    "Optimizer": ("optimizer",),
    "Rewards": ("rewards",),
    "Replay": ("replay_loop", "ring", "samplers", "batch", "hindsight"),
    "Add-ons": ("redo", "resets", "rnd", "separate", "spr"),
}
TOPICS = "Common", _OTHERWISE, *_MODULES


def topics_of(blueprint: Node) -> dict[str, str]:
    """One of `TOPICS` for each keyword."""
    found = dict(reversed([*_topics(blueprint, _OTHERWISE)]))
    return found | {name: "Common" for name in _COMMON if name in found}


def _own_topic(node: Node) -> str | None:
    if isinstance(node, Choice):  # A switch goes with what it switches on.
        return _own_topic(node.then) or _own_topic(node.otherwise)
    module = getattr(node.make, "__module__", "") if isinstance(node, Part) else ""
    return next(
        (k for k, x in _MODULES.items() if module.endswith(tuple(f".{y}" for y in x))), None
    )


def _topics(node: Node, topic: str) -> Iterator[tuple[str, str]]:
    if isinstance(node, Keyword):
        yield node.name, topic
    for child in children(node):
        yield from _topics(child, _own_topic(node) or topic)
