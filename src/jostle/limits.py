"""The most that jostle takes of each thing. Each limit lies well above real use."""

MOST = {
    "seed": 2**64 - 1,  # as PyTorch's generators
    "batch_size": 1_000_000,
    "radii": 1_000,
    "draws": 10_000,
    "audit": 100_000_000,
    "max_passes": 10**18,
    "steps": 10_000_000,
    "epochs": 1_000_000,
    "size": 8_192,
    "resize": 8_192,
    "samples": 100_000_000,
    "classes": 1_000_000,
    "pixels": 120_000_000,  # of an image file, before any resizing
    "elongation": 100,  # of an image that is resized: its longer side over its shorter
    "values": 8_192**2,  # of one input, as the model gets it
}
