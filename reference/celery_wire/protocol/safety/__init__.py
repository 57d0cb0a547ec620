"""The formats that the safety profile stores on a broker (spec chapter 11 and appendix)."""
