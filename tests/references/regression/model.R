# Written by stanirt 0.1.0 for "y ~ year + form + (1 | school/class) + (1 | rater)"
# Run `Rscript model.R` in this folder, then stanirt.crosscheck(fit, "brms_summary.csv").
library(brms)

data <- read.csv("data.csv")
labels <- c("0", "1", "2", "3", "4", "5", "6", "7")
data$school <- factor(data$school, seq_along(labels), labels)
labels <- c("0:0", "0:1", "0:2", "1:3", "1:4", "1:5", "2:6", "2:7", "2:8", "3:9", "3:10", "3:11", "4:12", "4:13", "4:14", "5:15", "5:16", "5:17", "6:18", "6:19", "6:20", "7:21", "7:22", "7:23")
data$school.class <- factor(data$school.class, seq_along(labels), labels)
labels <- c("0", "1", "2", "3", "4", "5", "6", "7")
data$rater <- factor(data$rater, seq_along(labels), labels)
labels <- c("A", "B")
data$form <- factor(data$form, seq_along(labels), labels)

formula <- bf(
  response ~ 0 + x1 + x2 + x3 + (1 | school) + (1 | school.class) + (1 | rater),
  sigma ~ 0 + form,
  center = FALSE, family = brmsfamily("lognormal", link_sigma = "identity")
)
priors <- c(
  set_prior("normal(1.45, 3.45)", class = "b", coef = "x1"),
  set_prior("normal(0, 1.32)", class = "b", coef = "x2"),
  set_prior("normal(0, 3.45)", class = "b", coef = "x3"),
  set_prior("student_t(3, 0, 2.87)", class = "sd", group = "school"),
  set_prior("student_t(3, 0, 2.87)", class = "sd", group = "school.class"),
  set_prior("student_t(3, 0, 2.87)", class = "sd", group = "rater"),
  set_prior("student_t(3, 0, 2.87)", class = "b", dpar = "sigma", lb = 0)
)
stanvars <- NULL

# Sampling
fit <- brm(formula, data, prior = priors, stanvars = stanvars, drop_unused_levels = FALSE,
           chains = 4, warmup = 1000, iter = 1000 + as.integer(Sys.getenv("DRAWS", 1000)), seed = 1,
           cores = as.integer(Sys.getenv("CORES", 2)),
           control = list(adapt_delta = as.numeric(Sys.getenv("ADAPT_DELTA", 0.8))))

draws <- as.matrix(fit)
kept_names <- grep("^(b|sd|cor)_|^sigma$", colnames(draws), value = TRUE)
# The numbered columns, under the names that stanirt reports.
kept_names <- grep("_[xz][0-9]+$|^b_Intercept\\[", kept_names, value = TRUE, invert = TRUE)
reported <- draws[, kept_names, drop = FALSE]
part <- draws[, c("b_x1", "b_x2", "b_x3"), drop = FALSE]
colnames(part) <- c("b[Intercept]", "b[year]", "b[form[B]]")
reported <- cbind(reported, part)
# From centred covariates to the covariates as given.
reported[, c("b[Intercept]", "b[year]")] <- reported[, c("b[Intercept]", "b[year]")] %*% matrix(c(1.0, -24.015625, 0.0, 1.0), 2)
by_chain <- array(reported, c(nrow(reported) / 4, 4, ncol(reported)), list(NULL, NULL, colnames(reported)))
summary <- posterior::summarise_draws(posterior::as_draws_array(by_chain), "mean", "sd", "mcse_mean",
                                      "mcse_sd", "rhat", "ess_bulk", "ess_tail")
write.csv(summary, "brms_summary.csv", row.names = FALSE, fileEncoding = "UTF-8")

# By row of data.csv. For a tree that is stanirt's unit="node".
pointwise <- log_lik(fit)
criteria <- list(loo = loo::loo(pointwise)$estimates, waic = loo::waic(pointwise)$estimates)
write.csv(data.frame(criterion = names(criteria), deviance = sapply(criteria, `[`, 3, 1),
                     se = sapply(criteria, `[`, 3, 2), p = sapply(criteria, `[`, 2, 1)),
          "brms_criteria.csv", row.names = FALSE)
packages <- c("brms", "rstan", "loo", "posterior")
writeLines(c(R.version.string, paste(packages, sapply(packages, function(p) format(packageVersion(p)))),
             paste("draws", nrow(draws)),
             paste("divergences", sum(subset(nuts_params(fit), Parameter == "divergent__")$Value))),
           "brms_versions.txt")
