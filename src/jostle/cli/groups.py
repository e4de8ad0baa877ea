"""The headings under which --help lists flags. Each stands in for `typer.Option`."""

from functools import partial

from typer import Option

model = partial(Option, rich_help_panel="Model")
data = partial(Option, rich_help_panel="Data")
threat = partial(Option, rich_help_panel="What the attacker may change")
goal = partial(Option, rich_help_panel="What to measure")
attack = partial(Option, rich_help_panel="Attack")
training = partial(Option, rich_help_panel="Training")
run = partial(Option, rich_help_panel="Running")
output = partial(Option, rich_help_panel="Output")
