# The encoder of the retailagent sweep. Of 50 dates, this leaves 30 to test on.
split: {train: 0.3, validation: 0.1}
