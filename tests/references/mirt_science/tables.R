# Item parameters, sum score tables and log likelihoods of mirt's Science data. Run it in this
# directory.
library(mirt)
source("../mirt_output.R")

fits <- list()
for (item_type in c("graded", "gpcm", "sequential")) {
  fit <- mirt(Science, 1, itemtype = item_type, TOL = 1e-5, technical = list(NCYCLES = 5000), verbose = FALSE)
  fits[[item_type]] <- fit
  parameters <- coef(fit, simplify = TRUE)$items
  parameters <- parameters[, c("a1", "d1", "d2", "d3")]
  if (item_type != "sequential") {
    classical <- coef(fit, simplify = TRUE, IRTpars = TRUE)$items
    parameters <- cbind(parameters, classical[, c("b1", "b2", "b3")])
  }
  write.csv(signif(parameters, 7), paste0(item_type, "_items.csv"))

  scores <- fscores(fit, method = "EAPsum", full.scores = FALSE, verbose = FALSE)
  scores <- scores[, c("Sum.Scores", "F1", "SE_F1", "expected")]
  write.csv(signif(scores, 7), paste0(item_type, "_scores.csv"), row.names = FALSE)
}
write_likelihoods(fits)
