# hypothesis() and conditional_effects() of brms, for a graded model of four verbal aggression items.
# Run `Rscript model.R` in this directory. tests/analysis/inference/test_brms.py has the same model.
library(brms)

wide <- read.csv("../../../stanirt/datasets/verbal_aggression.csv")
items <- c("S1WantCurse", "S2WantShout", "S1DoScold", "S2DoCurse")
data <- do.call(rbind, lapply(items, function(item) data.frame(
  person = seq_len(nrow(wide)), item = item, Anger = wide$Anger, Gender = wide$Gender,
  response = match(wide[[item]], c("no", "perhaps", "yes"))
)))
priors <- c(
  set_prior("normal(0, 3)", class = "Intercept"),
  set_prior("normal(0, 1)", class = "b"),
  set_prior("student_t(3, 0, 2.5)", class = "sd")
)
# Anger is centred, as it is in a latent regression.
centre <- mean(wide$Anger)
data$Anger <- data$Anger - centre
fit <- brm(response | thres(2, gr = item) ~ Anger + Gender + (1 | person), data, cumulative(),
           prior = priors, sample_prior = "yes", chains = 4, warmup = 500, iter = 2500, seed = 1)

hypotheses <- c(
  "b_GenderM > 0", "b_GenderM > 5 * b_Anger", "sd_person__Intercept < 1.5",
  "exp(10 * b_Anger) > 2", "b_GenderM = 0", "b_GenderM = 10 * b_Anger"
)
table <- hypothesis(fit, hypotheses, class = NULL, seed = 1)$hypothesis
table$Hypothesis <- hypotheses
write.csv(table[c("Hypothesis", "Estimate", "Est.Error", "Evid.Ratio", "Post.Prob")],
          "brms_hypothesis.csv", row.names = FALSE)

conditions <- expand.grid(Gender = c("F", "M"), item = "S1DoScold")
effects <- conditional_effects(fit, "Anger", conditions, categorical = TRUE, robust = FALSE,
                               resolution = 25)[[1]]
effects$Anger <- effects$Anger + centre
write.csv(effects[c("Anger", "Gender", "cats__", "estimate__", "se__", "lower__", "upper__")],
          "brms_conditional_effects.csv", row.names = FALSE)

convergence <- posterior::summarise_draws(as_draws_array(fit, "^(b|sd)_", regex = TRUE))
writeLines(c(R.version.string, paste("brms", packageVersion("brms")), paste("draws", ndraws(fit)),
             paste("min_ess_bulk", round(min(convergence$ess_bulk))),
             paste("divergences", sum(subset(nuts_params(fit), Parameter == "divergent__")$Value))),
           "brms_versions.txt")
