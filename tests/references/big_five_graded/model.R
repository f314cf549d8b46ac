# Written by stanirt 0.1.0 for "0 + item:node + (1 | person)"
# Run `Rscript model.R` in this folder, then stanirt.crosscheck(fit, "brms_summary.csv").
library(brms)

data <- read.csv("data.csv")
labels <- c("1", "2", "3", "4", "5", "6", "7", "8", "9")
data$itemnumber <- factor(data$itemnumber, seq_along(labels), labels)
labels <- c("0", "1", "2", "3", "4", "5", "6", "7", "8", "9", "10", "11", "12", "13", "14", "15", "16", "17", "18", "19", "20", "21", "22", "23", "24", "25", "26", "27", "28", "29", "30", "31", "32", "33", "34", "35", "36", "37", "38", "39", "40", "41", "42", "43", "44", "45", "46", "47", "48", "49", "50", "51", "52", "53", "54", "55", "56", "57", "58", "59", "60", "61", "62", "63", "64", "65", "66", "67", "68", "69", "70", "71", "72", "73", "74", "75", "76", "77", "78", "79", "80", "81", "82", "83", "84", "85", "86", "87", "88", "89", "90", "91", "92", "93", "94", "95", "96", "97", "98", "99", "100", "101", "102", "103", "104", "105", "106", "107", "108", "109", "110", "111", "112", "113", "114", "115", "116", "117", "118", "119", "120", "121", "122", "123", "124", "125", "126", "127", "128", "129", "130", "131", "132", "133", "134", "135", "136", "137", "138", "139", "140", "141", "142", "143", "144", "145", "146", "147", "148", "149", "150", "151", "152", "153", "154", "155", "156", "157", "158", "159", "160", "161", "162", "163", "164", "165", "166", "167", "168", "169", "170", "171", "172", "173", "174", "175", "176", "177", "178", "179", "180", "181", "182", "183", "184", "185", "186", "187", "188", "189", "190", "191", "192", "193", "194", "195", "196", "197", "198", "199", "200", "201", "202", "203", "204", "205", "206", "207", "208", "209", "210", "211", "212", "213", "214", "215", "216", "217", "218", "219", "220", "221", "222", "223", "224", "225", "226", "227", "228", "229", "230", "231", "232", "233", "234", "235", "236", "237", "238", "239", "240", "241", "242", "243", "244", "245", "246", "247", "248", "249", "250", "251", "252", "253", "254", "255", "256", "257", "258", "259", "260", "261", "262", "263", "264", "265", "266", "267", "268", "269", "270", "271", "272", "273", "274", "275", "276", "277", "278", "279", "280", "281", "282", "283", "284", "285", "286", "287", "288", "289", "290", "291", "292", "293", "294", "295", "296", "297", "298", "299", "300", "301", "302", "303", "304", "305", "306", "307", "308", "309", "310", "311", "312", "313", "314", "315", "316", "317", "318", "319", "320")
data$person <- factor(data$person, seq_along(labels), labels)

formula <- bf(
  response | thres(4, gr = itemnumber) ~ exp(logslope) * effect,
  effect ~ 0 + (0 + z1 | person),
  logslope ~ 0 + x1 + x2 + x3 + x4 + x5 + x6 + x7 + x8,
  nl = TRUE, family = brmsfamily("cumulative")
)
priors <- c(
  set_prior("normal(0, 3)", class = "Intercept"),
  set_prior("student_t(3, 0, 2.5)", class = "sd", group = "person", coef = "z1", nlpar = "effect"),
  set_prior("normal(0, slope_sd)", class = "b", nlpar = "logslope"),
  set_prior("target += normal_lpdf(slope_sd | 0, 0.5)", check = FALSE)
)
stanvars <- stanvar(scode = "real<lower=0> slope_sd;", block = "parameters")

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
part <- -draws[, c("b_Intercept[1,1]", "b_Intercept[2,1]", "b_Intercept[3,1]", "b_Intercept[4,1]", "b_Intercept[5,1]", "b_Intercept[6,1]", "b_Intercept[7,1]", "b_Intercept[8,1]", "b_Intercept[9,1]", "b_Intercept[1,2]", "b_Intercept[2,2]", "b_Intercept[3,2]", "b_Intercept[4,2]", "b_Intercept[5,2]", "b_Intercept[6,2]", "b_Intercept[7,2]", "b_Intercept[8,2]", "b_Intercept[9,2]", "b_Intercept[1,3]", "b_Intercept[2,3]", "b_Intercept[3,3]", "b_Intercept[4,3]", "b_Intercept[5,3]", "b_Intercept[6,3]", "b_Intercept[7,3]", "b_Intercept[8,3]", "b_Intercept[9,3]", "b_Intercept[1,4]", "b_Intercept[2,4]", "b_Intercept[3,4]", "b_Intercept[4,4]", "b_Intercept[5,4]", "b_Intercept[6,4]", "b_Intercept[7,4]", "b_Intercept[8,4]", "b_Intercept[9,4]")]
colnames(part) <- c("b[item[E1]:node[step1]]", "b[item[E2]:node[step1]]", "b[item[E3]:node[step1]]", "b[item[E4]:node[step1]]", "b[item[E5]:node[step1]]", "b[item[E6]:node[step1]]", "b[item[E7]:node[step1]]", "b[item[E8]:node[step1]]", "b[item[E9]:node[step1]]", "b[item[E1]:node[step2]]", "b[item[E2]:node[step2]]", "b[item[E3]:node[step2]]", "b[item[E4]:node[step2]]", "b[item[E5]:node[step2]]", "b[item[E6]:node[step2]]", "b[item[E7]:node[step2]]", "b[item[E8]:node[step2]]", "b[item[E9]:node[step2]]", "b[item[E1]:node[step3]]", "b[item[E2]:node[step3]]", "b[item[E3]:node[step3]]", "b[item[E4]:node[step3]]", "b[item[E5]:node[step3]]", "b[item[E6]:node[step3]]", "b[item[E7]:node[step3]]", "b[item[E8]:node[step3]]", "b[item[E9]:node[step3]]", "b[item[E1]:node[step4]]", "b[item[E2]:node[step4]]", "b[item[E3]:node[step4]]", "b[item[E4]:node[step4]]", "b[item[E5]:node[step4]]", "b[item[E6]:node[step4]]", "b[item[E7]:node[step4]]", "b[item[E8]:node[step4]]", "b[item[E9]:node[step4]]")
reported <- cbind(reported, part)
part <- draws[, c("slope_sd"), drop = FALSE]
colnames(part) <- c("sd_discrimination")
reported <- cbind(reported, part)
part <- exp(draws[, c("b_logslope_x1", "b_logslope_x2", "b_logslope_x3", "b_logslope_x4", "b_logslope_x5", "b_logslope_x6", "b_logslope_x7", "b_logslope_x8"), drop = FALSE] %*% matrix(c(0.7071067811865475, 0.4082482904638631, 0.2886751345948129, 0.22360679774997896, 0.18257418583505536, 0.1543033499620919, 0.1336306209562122, 0.11785113019775793, -0.7071067811865475, 0.4082482904638631, 0.2886751345948129, 0.22360679774997896, 0.18257418583505536, 0.1543033499620919, 0.1336306209562122, 0.11785113019775793, 0.0, -0.8164965809277261, 0.2886751345948129, 0.22360679774997896, 0.18257418583505536, 0.1543033499620919, 0.1336306209562122, 0.11785113019775793, 0.0, 0.0, -0.8660254037844387, 0.22360679774997896, 0.18257418583505536, 0.1543033499620919, 0.1336306209562122, 0.11785113019775793, 0.0, 0.0, 0.0, -0.8944271909999159, 0.18257418583505536, 0.1543033499620919, 0.1336306209562122, 0.11785113019775793, 0.0, 0.0, 0.0, 0.0, -0.9128709291752769, 0.1543033499620919, 0.1336306209562122, 0.11785113019775793, 0.0, 0.0, 0.0, 0.0, 0.0, -0.9258200997725514, 0.1336306209562122, 0.11785113019775793, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -0.9354143466934853, 0.11785113019775793, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -0.9428090415820635), 8)) * draws[, c("sd_person__effect_z1", "sd_person__effect_z1", "sd_person__effect_z1", "sd_person__effect_z1", "sd_person__effect_z1", "sd_person__effect_z1", "sd_person__effect_z1", "sd_person__effect_z1", "sd_person__effect_z1")]
colnames(part) <- c("discrimination[item[E1]]", "discrimination[item[E2]]", "discrimination[item[E3]]", "discrimination[item[E4]]", "discrimination[item[E5]]", "discrimination[item[E6]]", "discrimination[item[E7]]", "discrimination[item[E8]]", "discrimination[item[E9]]")
reported <- cbind(reported, part)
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
