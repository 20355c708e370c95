"""Recall against speed, for annserve and its peers, measured so that the figures can be trusted.

`truth`, `recall` and `curve` are the arithmetic, and use nothing of the engine that they judge.
`methods` are the contestants. `run` gives each a `worker` process, and `document` writes the report.
"""
