# Writes verbal_aggression.csv from the lme4 package. Run it in this folder with Rscript.
data(VerbAgg, package = "lme4")
wide <- reshape(VerbAgg[c("id", "Anger", "Gender", "item", "resp")], direction = "wide",
                idvar = "id", timevar = "item", v.names = "resp")
names(wide) <- sub("^resp[.]", "", names(wide))
write.csv(wide, "verbal_aggression.csv", row.names = FALSE, quote = FALSE)
write.csv(unique(VerbAgg[c("item", "btype", "situ", "mode")]), "verbal_aggression_items.csv",
          row.names = FALSE, quote = FALSE)
