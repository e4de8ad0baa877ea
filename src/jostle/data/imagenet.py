"""The WordNet ids of ImageNet-1k's classes, in the sorted order that numbers them."""

from importlib.resources import files

SYNSETS = tuple(files("jostle.data").joinpath("imagenet_synsets.txt").read_text("ascii").split())
