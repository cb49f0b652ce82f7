# The defaults: as in a stored run, or else 3,000 draws.
draws: null
