# Writes mirt's fits, given as a named list, to the working directory.

write_likelihoods <- function(fits) {
  table <- data.frame(
    log_likelihood = sapply(fits, extract.mirt, "logLik"),
    parameter_count = sapply(fits, extract.mirt, "nest")
  )
  write.csv(round(table, 4), "likelihoods.csv")
  writeLines(c(R.version.string, paste("mirt", packageVersion("mirt"))), "versions.txt")
}

# Every trait has a variance of 1. The columns a* are slopes, d* intercepts, and g is guessing.
write_estimates <- function(fits) {
  for (name in names(fits)) {
    estimates <- coef(fits[[name]], simplify = TRUE)
    items <- estimates$items[, grep("^(a[1-9]|d[1-9]?|g)$", colnames(estimates$items))]
    write.csv(signif(items, 7), paste0(name, "_items.csv"))
    if (nrow(estimates$cov) > 1) {
      write.csv(signif(estimates$cov, 7), paste0(name, "_correlations.csv"))
    }
  }
}
