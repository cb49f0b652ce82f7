"""A stage trains one part or plays one arm, into a folder of its own. A workflow lists stages."""
