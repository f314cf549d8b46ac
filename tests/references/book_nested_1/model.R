# Written by stanirt 0.1.0 for "value ~ 0 + node + item + (1 | person)"
# Run `Rscript model.R` in this folder, then stanirt.crosscheck(fit, "brms_summary.csv").
library(brms)

data <- read.csv("data.csv")
labels <- c("node1", "node2", "node3")
data$node <- factor(data$node, seq_along(labels), labels)
labels <- c("Q1", "Q2", "Q3", "Q4", "Q5", "Q6", "Q7", "Q8", "Q9", "Q10", "Q11", "Q12", "Q13", "Q14", "Q15", "Q16", "Q17", "Q18", "Q19", "Q20")
data$item <- factor(data$item, seq_along(labels), labels)
labels <- c("p1", "p2", "p3", "p4", "p5", "p6", "p7", "p8", "p9", "p10")
data$person <- factor(data$person, seq_along(labels), labels)

formula <- bf(
  response ~ 0 + node + item + (1 | person),
  center = FALSE, family = brmsfamily("bernoulli")
)
priors <- c(
  set_prior("student_t(3, 0, 2.5)", class = "sd", group = "person")
)
stanvars <- NULL

# Sampling
fit <- brm(formula, data, prior = priors, stanvars = stanvars, drop_unused_levels = FALSE,
           chains = 4, warmup = 1000, iter = 1000 + as.integer(Sys.getenv("DRAWS", 1000)), seed = 1,
           cores = as.integer(Sys.getenv("CORES", 2)),
           control = list(adapt_delta = as.numeric(Sys.getenv("ADAPT_DELTA", 0.8))))

draws <- as.matrix(fit)
kept_names <- grep("^(b|sd|cor)_|^sigma$", colnames(draws), value = TRUE)
reported <- draws[, kept_names, drop = FALSE]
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
