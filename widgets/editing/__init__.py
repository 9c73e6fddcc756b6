"""Editing in the view: the side panel's forms, the actions behind them, and the Edits tab."""
