# Writes the files beside it, from simulated data: Rscript bases.R (mgcv 1.9-4).
suppressMessages(library(mgcv))
set.seed(1)
n <- 160
d <- data.frame(
  x = round(3 * runif(n)^1.5, 2), z = round(runif(n), 3), t = round(runif(n, 0, 12), 2),
  w = round(rnorm(n), 2), f = factor(sample(c("a", "b", "c"), n, TRUE)),
  g = factor(sample(c("u", "v"), n, TRUE))
)
mu <- with(d, sin(2 * x) * (1 + z) + cos(t * pi / 6) + sin(5 * z) +
  cos(as.numeric(f) * x) * (0.6 + 0.5 * (g == "u")))
d$y <- round(mu + rnorm(n, 0, 0.3), 3)
d$count <- rpois(n, exp(1 + mu / 2))
d$x[1:2] <- c(0, 3)
new <- d[1:6, ]
new$x[1:2] <- c(-0.2, 3.2)
points <- list(x = (0:24) / 8, z = (0:24 * 7) %% 25 / 24)
rows <- list()
case <- function(formula, family = "gaussian", select = FALSE, knots = NULL, ours = formula) {
  fit <- gam(as.formula(formula), family, d, method = "REML", select = select, knots = knots,
    control = gam.control(epsilon = 1e-10, newton = list(conv.tol = 1e-9)))
  p <- predict(fit, new, se.fit = TRUE)
  left <- fit$smooth[[length(fit$smooth)]]$label
  q <- predict(fit, new, se.fit = TRUE, exclude = left)
  term <- predict(fit, new, type = "terms")
  join <- function(x) paste(signif(x, 7), collapse = " ")
  rows[[length(rows) + 1]] <<- data.frame(
    formula = ours, family, select,
    knots = paste(names(knots), sapply(knots, join), collapse = ";"),
    edf = join(summary(fit)$edf), fit = join(p$fit), se = join(p$se.fit),
    term = join(term[, ncol(term)]), p = join(summary(fit)$s.pv),
    excluded = left, fit_without = join(q$fit), se_without = join(q$se.fit)
  )
}
case('y ~ s(x, bs="ts") + s(z, bs="ts") + s(w, bs="ts")')
case('y ~ s(x, z, bs="ts", k=20)')
case('y ~ s(x, bs="ts", m=3)')
case('y ~ f + s(x, bs="ts", by=f)')
case('y ~ s(x, bs="ts")', knots = points[1])
case('y ~ te(x, z, bs="ts")')
case('y ~ s(x) + s(z) + ti(x, t, bs="ts")')
case('y ~ s(x) + s(t, bs="cp")', knots = list(t = c(0, 12)))
case('count ~ s(t, bs="cp", m=c(1, 3), k=7)', "poisson")
case('y ~ s(t, bs="cp", k=6)', knots = list(t = c(0, 1, 3, 6, 8, 11, 12)))
case('y ~ g + s(t, bs="cp", by=g) + s(x)', select = TRUE)
case('y ~ te(x, t, bs=c("cr", "cp"))', knots = list(t = c(0, 12)))
case('y ~ te(x, t, bs=c("cr", "cp"))')
case('y ~ s(x, bs="gp") + s(z, bs="gp")', select = TRUE)
case('y ~ s(x, bs="gp", m=1)')
case('y ~ s(x, bs="gp", m=c(2, 0.8))')
case('y ~ s(x, bs="gp", m=c(-2, 0.8, 1.5))')
case('y ~ s(x, bs="gp", m=c(2, 1, 2))')
case('y ~ s(x, bs="gp", m=c(-4, 0.3))')
case('y ~ s(x, bs="gp", m=5)')
case('y ~ f + s(t) + s(z) + s(x, bs="gp", by=f)')
case('count ~ s(x, z, bs="gp")', "poisson")
case('y ~ s(x, z, bs="gp", k=15)', knots = points)
case('y ~ te(x, z, bs="gp")')
case('y ~ s(x) + s(t) + s(z) + s(f, x, bs="sz")')
case('count ~ s(x) + s(g, x, bs="sz", k=6)', "poisson")
case('y ~ s(x) + s(t) + s(z) + s(f, x, bs="sz", k=6)', select = TRUE)
case('y ~ s(x) + s(t) + s(z) + s(f, x, bs="sz", k=5) + s(f, g, x, bs="sz", k=5)')
case('y ~ s(x, bs="cr") + s(t) + s(z) + s(f, x, bs="sz", xt=list(bs="cr"))',
  knots = list(x = 0:9 / 3),
  ours = 'y ~ s(x, bs="cr") + s(t) + s(z) + s(f, x, bs="sz", xt="cr")')
case('y ~ t2(x, z, bs="tp")')
case('y ~ t2(x, z, bs="tp")', select = TRUE)
case('count ~ t2(x, t, bs=c("tp", "cc"))', "poisson", knots = list(t = c(0, 12)))
case('y ~ g + t2(x, z, bs="tp", k=4, by=g)')
case('y ~ t2(x, z, t, bs=c("tp", "gp", "cp"), k=4)')
case('y ~ t2(x, z, t, bs=c("tp", "cc"), d=c(2, 1), k=c(10, 5))')
case('y ~ s(x) + t2(x, f, bs=c("tp", "re"))')
case('y ~ t2(x, z, bs="ts")')
case('y ~ t2(x, z)')
case('count ~ s(x) + s(f, bs="re")', "poisson")
case('y ~ s(t) + te(x, z)')
write.csv(d, "data.csv", row.names = FALSE, quote = FALSE)
write.csv(do.call(rbind, rows), "fits.csv", row.names = FALSE)
