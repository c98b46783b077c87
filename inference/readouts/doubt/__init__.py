"""What the rows say of the weights once all that a trained readout may have got wrong is integrated out."""
