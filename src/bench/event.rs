//! What happens during a run, as it happens. The command line prints these; nothing else depends on them.

use crate::model::case::Case;
use crate::model::point::Point;
use crate::model::report::RankPlacement;

pub enum RunEvent<'a> {
    /// The cases that follow are of this variant of a matrix.
    VariantStarted(&'a Point),
    /// A try of a case begins. A case that is skipped has none.
    CaseStarted(&'a Case),
    /// The ranks of a case, or of `exec`'s command, are about to start in these places.
    RanksPlaced(&'a [RankPlacement]),
    /// A line that the running case has printed.
    Output(&'a str),
}

pub type Listener<'a> = &'a mut dyn FnMut(RunEvent<'_>);
