"""The default preset's learner: diffused SGD, blended with memories and trends.

A score is the sum of parts, each a dot product of some of the 128 numbers:

    taste   rows learned by SGD on the edges that the nested tree draws
    memory  the codes of a src's latest dst, and of those who last chose it, against a dst's code
    trend   a dst's decayed counts

The parts' weights, the blend, are learned from the stream and multiplied into the src's side.
Time is the count of events: no timestamp is ever read.
"""
