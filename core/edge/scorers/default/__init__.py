"""The default preset's scorer: diffused SGD, mixed with recent ids and trends.

A score is a weighted sum of parts, each a dot product of some of the 128 numbers:

    embedding  rows learned by SGD on the edges that the nested tree draws
    id hashes  those of a src's latest dst, and of those who last chose it, against a dst's own
    trend      a dst's decayed counts

The mixing weights are learned from the stream and multiplied into the src's side.
Time is the count of events: no timestamp is ever read.
"""
