"""A simulated atmosphere in the real file formats. Results on it support no claim of skill."""
