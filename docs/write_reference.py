"""Write reference.md from the docstrings. Run: python docs/write_reference.py"""

import inspect
from pathlib import Path

import jsiirv as js
from jsiirv.laws.combinators.mixture import Mixture
from jsiirv.sums.law import Sum

HEAD = """# Reference

Every public name, after `import jsiirv as js`. `help(name)` has the arguments, the method and the guarantees.
"""
MODULES = {"js": js, **{f"js.{name}": getattr(js, name) for name in ("learners", "rules", "theory", "plot", "numpyro")}}
CLASSES = {
    "Every law": js.Law,
    "A sum": Sum,
    "A mixture": Mixture,
    **{cls.__name__: cls for cls in (js.GivenSum, js.Histogram, js.Fit, js.Trials, js.Sweep, js.Status)},
}


def call(name, thing):
    if not callable(thing) or name in ("Law", "Rule", "Status"):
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
    for title, cls in CLASSES.items():
        own = [
            name
            for name in vars(cls)
            if name[0] != "_" and name != "of" and (cls is js.Law or name not in vars(js.Law))
        ]
        members = [(name, getattr(cls, name)) for name in own]
        described = [pair for pair in members if inspect.isfunction(pair[1]) or isinstance(pair[1], property)]
        text += section(title, [pair for pair in described if pair[1].__doc__])
    return text


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(page())
