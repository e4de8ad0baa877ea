"""Labelled inputs, wherever they are kept."""
