# Write brms's Stan program and data for model.R in the working directory, without sampling.

# Evaluate the model's definition, which precedes the script's "# Sampling" section.
script_lines <- readLines("model.R")
definition_lines <- script_lines[seq_len(grep("^# Sampling", script_lines))]
eval(parse(text = definition_lines))

format_json <- function(x) {
  if (is.null(dim(x)) && length(x) == 1) {
    return(format(as.numeric(x), digits = 15, scientific = FALSE))
  }
  if (length(dim(x)) == 2) {
    elements <- apply(x, 1, function(row) format_json(as.array(row)))
  } else {
    elements <- as.numeric(x)
  }
  paste0("[", paste(elements, collapse = ","), "]")
}

writeLines(stancode(formula, data, prior = priors, stanvars = stanvars), "model.stan")
stan_data <- standata(formula, data, prior = priors, stanvars = stanvars)
members <- paste0('"', names(stan_data), '":', sapply(stan_data, format_json), collapse = ",")
writeLines(paste0("{", members, "}"), "data.json")
