"""The objects through which a case controls and observes an adapter, one for each role."""
