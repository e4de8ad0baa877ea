"""The papers' experiments, on any model. `jostle study` is their only public interface."""
