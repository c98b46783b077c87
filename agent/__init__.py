"""The campaign loop, with its store, tracking, report and command line."""

from biols.agent.campaign import Campaign
from biols.agent.intake.assignment import Receipt
from biols.agent.loop.stopping import CampaignFinished

__all__ = ["Campaign", "CampaignFinished", "Receipt"]
