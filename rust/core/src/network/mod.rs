//! Gaussian Bayesian networks. The data are reduced once to their centred cross-products.

mod bootstrap;
mod climb;
mod effects;
mod exact;
mod graph;
mod independence;
mod neighbours;
mod pc;
mod regressions;
mod score;

use ndarray::{Array3, ArrayView2};

pub use bootstrap::{PAIRS_PER_VALUE, Replicates, bootstrap};
pub use effects::{EffectRange, effect_range};
pub use exact::MAX_EXACT_NODES;
pub use graph::Graph;
pub use regressions::{Regressions, effect_errors, moments, regressions};
pub use score::{Criterion, Scorer};

use crate::runtime::Control;
use crate::{Error, Result};
use independence::Tests;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Algorithm {
    HillClimbing,
    Tabu,
    Mmhc,
    Rsmax2,
    PcStable,
    Exact,
}

/// What is known before the data are seen.
#[derive(Debug, Clone)]
pub struct Knowledge {
    /// The arcs that may be present.
    pub allowed: Graph,
    /// The pairs that must be joined, marked both ways.
    pub required: Graph,
    pub max_parents: usize,
}

impl Knowledge {
    /// A DAG of the required edges alone.
    fn start(&self) -> Result<Graph> {
        let nodes = self.allowed.nodes();
        let marks = Graph::from_fn(nodes, |a, b| self.required.has(a, b) && self.allowed.has(a, b));
        let dag = marks.extension()?;
        if dag.parents().iter().any(|own| own.len() > self.max_parents) {
            return Err(Error::Input(format!(
                "the required edges give a trait more than {} parents; \
                 require fewer, or raise max_parents",
                self.max_parents
            )));
        }
        Ok(dag)
    }
}

/// How to learn a network from `rows` rows.
#[derive(Debug, Clone)]
pub struct Learner {
    algorithm: Algorithm,
    criterion: Criterion,
    knowledge: Knowledge,
    restarts: usize,
    rows: usize,
    alpha: f64,
    critical: Vec<f64>,
    errors: Option<Array3<f64>>,
}

#[derive(Debug, Clone)]
pub struct Learnt {
    pub dag: Graph,
    /// The same edges, marked both ways where the direction is open.
    pub pattern: Graph,
}

impl Learner {
    /// `alpha` is the level of the tests of independence, for the algorithms that have any.
    pub fn new(
        algorithm: Algorithm,
        criterion: Criterion,
        knowledge: Knowledge,
        restarts: usize,
        alpha: f64,
        rows: usize,
    ) -> Self {
        let critical = match algorithm {
            Algorithm::Mmhc | Algorithm::Rsmax2 | Algorithm::PcStable => {
                independence::critical_squares(rows, alpha)
            }
            _ => Vec::new(),
        };
        Self { algorithm, criterion, knowledge, restarts, rows, alpha, critical, errors: None }
    }

    /// For a scatter matrix that is estimated otherwise than from independent rows, as a genetic
    /// covariance is. Its error is a sum of these matrices, each times an independent standard normal.
    ///
    /// The tests are then Wald's. A score knows just one number of rows for all the traits, so every
    /// search keeps to a skeleton that the tests support: its own, or else that of PC-stable.
    #[must_use]
    pub fn with_errors(self, errors: Array3<f64>) -> Self {
        Self { critical: independence::critical_wald(self.alpha), errors: Some(errors), ..self }
    }

    /// Of two arcs that gain alike, the one into the node that comes first in `order` is taken.
    ///
    /// # Errors
    /// The required edges form a cycle, there are too many nodes for an exact search, or the work
    /// is cancelled.
    pub fn learn(
        &self,
        scatter: ArrayView2<'_, f64>,
        order: &[usize],
        seed: u64,
        control: &Control,
    ) -> Result<Learnt> {
        let scorer = Scorer::new(scatter, self.rows, self.criterion);
        let errors = self.errors.as_ref().map(|errors| errors.view());
        let tests = Tests { scatter: scatter.view(), errors, critical: &self.critical, control };
        let search = |knowledge: &Knowledge, tabu: bool| {
            let plan = climb::Plan { tabu, restarts: self.restarts, order, seed };
            climb::search(&scorer, knowledge, &plan, control)
        };
        let within = |skeleton: Graph| {
            let Knowledge { allowed, required, .. } = &self.knowledge;
            let open = |a, b| allowed.has(a, b) && (skeleton.has(a, b) || required.has(a, b));
            Knowledge { allowed: Graph::from_fn(order.len(), open), ..self.knowledge.clone() }
        };
        let restricted = match self.algorithm {
            Algorithm::PcStable => return pc::learn(&tests, &self.knowledge),
            Algorithm::Mmhc => Some(within(neighbours::max_min(&tests)?)),
            Algorithm::Rsmax2 => Some(within(neighbours::hiton(&tests)?)),
            _ if errors.is_some() => Some(within(pc::skeleton(&tests, &self.knowledge)?.0)),
            _ => None,
        };
        let knowledge = restricted.as_ref().unwrap_or(&self.knowledge);
        let dag = match self.algorithm {
            Algorithm::Exact => exact::search(&scorer, knowledge, control)?,
            algorithm => search(knowledge, algorithm == Algorithm::Tabu)?,
        };
        // Equivalent DAGs tie, so which of them a search ends on is a matter of rounding.
        let pattern = dag.equivalence_class(&self.knowledge.allowed);
        Ok(Learnt { dag: pattern.extension()?, pattern })
    }
}
