"""The formula language: parsing, variable evaluation, terms and model frames."""
