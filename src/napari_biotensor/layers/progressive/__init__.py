"""Drawing layers coarse first and then sharp, without waiting for the network."""
