"""Find the label image that a fit starts from.

`survey` cuts the frame into small cells and describes how each one moves. `propose` groups the
cells into K layers, so that cells in a layer move alike and borders cut few ties between pixels.
"""

from ldt_ppl.search.proposals import RESTARTS, Proposal, propose
from ldt_ppl.search.surveys import Survey, survey

__all__ = ["RESTARTS", "Proposal", "Survey", "propose", "survey"]
