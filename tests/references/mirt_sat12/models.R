# The 2PL and 3PL models of SAT12. Run it in this directory, with STANIRT_DATA set.
library(mirt)
source("../mirt_output.R")

responses <- read.csv(file.path(Sys.getenv("STANIRT_DATA"), "sat12.csv"))
fit_model <- function(model, item_type) {
  mirt(responses, model, item_type, quadpts = 121, TOL = 1e-5, verbose = FALSE,
       technical = list(NCYCLES = 5000))
}

# The prior is on the logit of g. The stored log likelihood, at the posterior mode, excludes it.
fits <- list(
  "2pl" = fit_model(1, "2PL"),
  "3pl" = fit_model("F = 1-32\nPRIOR = (1-32, g, norm, -1.5, 0.5)", "3PL")
)
write_estimates(fits)
write_likelihoods(fits)
