"""Write reference.md from the docstrings. Run: python docs/write_reference.py"""

import inspect
from pathlib import Path

import jsiirv as js

HEAD = """# Reference

Every public name, after `import jsiirv as js`. `help(name)` has the arguments, the method and the guarantees.
"""
PARTS = ("learners", "rules", "theory", "plot", "numpyro", "extend", "testing")
MODULES = {"js": js, **{f"js.{name}": getattr(js, name) for name in PARTS}}
METHODS = {
    "Every law": (js.Law, None),
    "A mixture": (js.Mixture, ["posterior"]),
    **{cls.__name__: (cls, None) for cls in (js.GivenSum, js.Histogram, js.Fit, js.ScheffeScores, js.Trials, js.Sweep)},
    **{cls.__name__: (cls, None) for cls in (js.Status, js.learners.Learner, js.rules.Rule, js.testing.Conformance)},
}


def call(name, thing):
    if (
        not callable(thing)
        or (inspect.isclass(thing) and issubclass(thing, js.Law))
        or name in ("Depth", "Learner", "Rule", "Status")
    ):
        return name
    kept = [one for one in inspect.signature(thing).parameters.values() if one.name not in ("self", "_kind")]
    text = str(inspect.Signature([one.replace(annotation=one.empty) for one in kept]))
    return name + text.replace(repr(js.tv), "js.tv")


def row(name, thing):
    summary = " ".join(inspect.getdoc(thing).split("\n\n")[0].split()).replace("|", r"\|")
    return f"| `{call(name, thing)}` | {summary} |\n"


def section(title, members):
    return f"\n## {title}\n\n| Name | Meaning |\n|---|---|\n" + "".join(row(*member) for member in members)


def page():
    text = HEAD
    for title, module in MODULES.items():
        text += section(title, [(name, thing) for name in module.__all__ if callable(thing := getattr(module, name))])
    for title, (cls, chosen) in METHODS.items():
        members = [(name, getattr(cls, name)) for name in chosen or vars(cls) if name[0] != "_"]
        described = [pair for pair in members if inspect.isfunction(pair[1]) or isinstance(pair[1], property)]
        text += section(title, [pair for pair in described if pair[1].__doc__])
    return text


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(page())
