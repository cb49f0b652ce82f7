"""The second stage: a low-rank adapter that speaks to a frozen model in soft tokens made of words.

Read channel.py first, and then train.py and tasks.py.
"""
