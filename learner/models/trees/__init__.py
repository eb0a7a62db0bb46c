"""Decision trees, random forests and gradient boosting, all grown from histograms as in LightGBM.

`binning` turns rows into a binned dataset, `growing` learns one tree from it, `forest` and `boosting` decide what
each tree learns, and `ensemble` holds the finished trees and predicts with them.
"""
