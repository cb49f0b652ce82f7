"""Teach a frozen language model to read minute bars, and audit whether its timing is skill.

Example:
    >>> import softtape as st
    >>> bars = st.read_bars("export.csv")
    >>> encoder = st.train_encoder(bars)
    >>> channel = st.train_adapter(bars, encoder=encoder)
    >>> st.evaluate(bars, adapter=channel).verdict

__init__.pyi lists the public names. They load on first use, so importing softtape is instant.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
