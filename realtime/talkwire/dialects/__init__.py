"""Wire formats. Each translates to and from turns, and holds no speech logic."""
