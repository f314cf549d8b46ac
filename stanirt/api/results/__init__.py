"""The methods of `Fit`, as one mixin class per topic."""
