# Written by stanirt 0.1.0 for "0 + item:node + (1 | person)"
# Run `Rscript model.R` in this folder, then stanirt.crosscheck(fit, "brms_summary.csv").
library(brms)

data <- read.csv("data.csv")
labels <- c("1", "2", "3", "4")
data$itemnumber <- factor(data$itemnumber, seq_along(labels), labels)
labels <- c("1", "2", "3", "4", "5", "6", "7", "8", "9", "10", "11", "12", "13", "14", "15", "16", "17", "18", "19", "20", "21", "22", "23", "24", "25", "26", "27", "28", "29", "30", "31", "32", "33", "34", "35", "36", "37", "38", "39", "40", "41", "42", "43", "44", "45", "46", "47", "48", "49", "50", "51", "52", "53", "54", "55", "56", "57", "58", "59", "60", "61", "62", "63", "64", "65", "66", "67", "68", "69", "70")
data$person <- factor(data$person, seq_along(labels), labels)

formula <- bf(
  response | thres(2, gr = itemnumber) ~ base + effect,
  base ~ 0 + x1 + x2 + x3 + x4 + x5,
  effect ~ 0 + (0 + z1 | person),
  nl = TRUE, family = brmsfamily("acat")
)
priors <- c(
  set_prior("", class = "Intercept"),
  set_prior("target += normal_lpdf(mean(-merged_Intercept[{1, 3, 5, 7}]) | 0, 5)", check = FALSE),
  set_prior("target += normal_lpdf(-merged_Intercept[{1, 3, 5, 7}] - mean(-merged_Intercept[{1, 3, 5, 7}]) | 0, 3)", check = FALSE),
  set_prior("target += normal_lpdf(mean(-merged_Intercept[{2, 4, 6, 8}]) | 0, 5)", check = FALSE),
  set_prior("target += normal_lpdf(-merged_Intercept[{2, 4, 6, 8}] - mean(-merged_Intercept[{2, 4, 6, 8}]) | 0, 3)", check = FALSE),
  set_prior("normal(0, 0.522)", class = "b", coef = "x1", nlpar = "base"),
  set_prior("normal(0, 3)", class = "b", coef = "x2", nlpar = "base"),
  set_prior("student_t(3, 0, 2.5)", class = "sd", group = "person", coef = "z1", nlpar = "effect"),
  set_prior("normal(0, 1)", class = "b", coef = "x3", nlpar = "base"),
  set_prior("normal(0, 1)", class = "b", coef = "x4", nlpar = "base"),
  set_prior("normal(0, 1)", class = "b", coef = "x5", nlpar = "base")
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
part <- -draws[, c("b_Intercept[1,1]", "b_Intercept[2,1]", "b_Intercept[3,1]", "b_Intercept[4,1]", "b_Intercept[1,2]", "b_Intercept[2,2]", "b_Intercept[3,2]", "b_Intercept[4,2]")]
colnames(part) <- c("b[item[S1WantCurse]:node[step1]]", "b[item[S2WantCurse]:node[step1]]", "b[item[S3WantCurse]:node[step1]]", "b[item[S4wantCurse]:node[step1]]", "b[item[S1WantCurse]:node[step2]]", "b[item[S2WantCurse]:node[step2]]", "b[item[S3WantCurse]:node[step2]]", "b[item[S4wantCurse]:node[step2]]")
reported <- cbind(reported, part)
part <- draws[, c("b_base_x1", "b_base_x2"), drop = FALSE]
colnames(part) <- c("b[Anger]", "b[Gender[M]]")
reported <- cbind(reported, part)
part <- draws[, c("sd_person__effect_z1"), drop = FALSE]
colnames(part) <- c("sd_person[Intercept]")
reported <- cbind(reported, part)
part <- draws[, c("b_base_x3", "b_base_x4", "b_base_x5"), drop = FALSE] %*% matrix(c(0.5, 0.7071067811865476, 0.0, 0.5, -0.7071067811865476, 0.0, -0.5, 0.0, 0.7071067811865476, -0.5, 0.0, -0.7071067811865476), 3)
colnames(part) <- c("dif[item[S1WantCurse]:Gender[M]]", "dif[item[S2WantCurse]:Gender[M]]", "dif[item[S3WantCurse]:Gender[M]]", "dif[item[S4wantCurse]:Gender[M]]")
reported <- cbind(reported, part)
# Move the items' common DIF, without outliers, into the trait means.
skipped_mean <- function(x) mean(x[abs(x - median(x)) <= 2.5 * mad(x)])
shifts <- cbind(apply(cbind(reported[, c("dif[item[S1WantCurse]:Gender[M]]", "dif[item[S2WantCurse]:Gender[M]]", "dif[item[S3WantCurse]:Gender[M]]", "dif[item[S4wantCurse]:Gender[M]]")]), 1, skipped_mean)) %*% matrix(c(1.0), 1)
reported[, c("dif[item[S1WantCurse]:Gender[M]]", "dif[item[S2WantCurse]:Gender[M]]", "dif[item[S3WantCurse]:Gender[M]]", "dif[item[S4wantCurse]:Gender[M]]")] <- reported[, c("dif[item[S1WantCurse]:Gender[M]]", "dif[item[S2WantCurse]:Gender[M]]", "dif[item[S3WantCurse]:Gender[M]]", "dif[item[S4wantCurse]:Gender[M]]")] - shifts %*% matrix(c(1.0, 1.0, 1.0, 1.0), 1)
reported[, c("b[Gender[M]]")] <- reported[, c("b[Gender[M]]")] + shifts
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
