"""Label images: their Potts prior, their updates, their agreement and their pictures."""
