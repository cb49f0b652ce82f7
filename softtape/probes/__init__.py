"""What an input holds: linear probes of an encoder's states, and questions put to a model."""
