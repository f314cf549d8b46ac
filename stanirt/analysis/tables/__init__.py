"""Tables in the layouts that papers use."""
