"""The colours of all plots."""

# The Okabe-Ito palette, which is distinguishable under colour vision deficiency.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
PRIMARY_COLOUR = PALETTE[0]
WARNING_COLOUR = PALETTE[1]
INTERVAL_COLOUR = "#CFE3F0"
HISTOGRAM_COLOUR = "#BBBBBB"
PLATE_COLOUR = "#AAAAAA"
DARK_GREY = "#555555"
LIGHT_GREY = "#DDDDDD"


def get_series_colour(series_index: int) -> str:
    return PALETTE[series_index % len(PALETTE)]
