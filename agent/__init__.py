"""The campaign loop, with its store, tracking, report and command line."""

from biols.agent.campaign import Campaign
from biols.agent.intake import Receipt
from biols.agent.stopping import CampaignFinished

__all__ = ["Campaign", "CampaignFinished", "Receipt"]
