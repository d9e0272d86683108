//! Selects a module of a dump.

use std::cmp::Reverse;

use crate::ModuleFiles;
use crate::dump::{get_module_stem, get_short_name};

/// No single JAX operation has this much HLO text, so a larger module need not be parsed.
const MAX_OPERATION_BYTES: u64 = 512 << 10;

impl ModuleFiles {
    /// JAX compiles each operation outside `jit`, such as `jax.random.normal`, as a module of its
    /// own, which may well be larger than the user's. All of such a module comes from one call.
    pub fn is_single_operation(&self) -> bool {
        *(self.single_operation_cache.0).get_or_init(|| self.detect_single_operation())
    }

    fn detect_single_operation(&self) -> bool {
        let text = (self.bytes <= MAX_OPERATION_BYTES)
            .then(|| thunkscope_hlo::read_text(&self.program).ok());
        let Some(Ok(module)) = text.flatten().map(|text| thunkscope_hlo::parse(&text, "")) else {
            return false;
        };
        let trim_name = |name: &str| name.trim_matches(['_', '<', '>']).to_owned();
        let name = module.name().strip_prefix("jit_").map(trim_name);
        let mut frames = (module.instruction_ids()).filter_map(|id| module.get_stack(id).next());
        frames.next().is_none_or(|first| {
            first.function.rsplit('.').next().map(trim_name) != name
                && frames.all(|frame| frame == first)
        })
    }

    /// `jit_f`, whichever number XLA gave the module.
    pub fn function_name(&self) -> &str {
        get_short_name(&self.name)
    }

    /// Whether `capture` recorded the arguments of the first call but no results, as when it hangs.
    pub fn has_unfinished_call(&self) -> bool {
        self.inputs.is_some() && self.results.is_none()
    }

    /// Whether `name` identifies this module; the `jit_` and `module_0006.` prefixes are optional.
    fn matches_name(&self, name: &str) -> bool {
        let file = self.program.file_name().unwrap_or_default();
        let file = file.to_string_lossy();
        let (full, short) = (
            get_module_stem(&file),
            get_short_name(get_module_stem(&file)),
        );
        let forms = [
            Some(full),
            Some(short),
            short.strip_prefix("jit_"),
            full.split_once('.').map(|(number, _)| number),
        ];
        forms.contains(&Some(name))
    }
}

/// Orders the user's functions before JAX's single operations. Within each group, modules with an
/// unfinished call come first, then the largest.
pub fn rank_modules<'a>(
    modules: impl IntoIterator<Item = &'a ModuleFiles>,
) -> impl Iterator<Item = &'a ModuleFiles> {
    let mut modules: Vec<_> = modules.into_iter().collect();
    modules.sort_by_key(|module| Reverse((module.has_unfinished_call(), module.bytes)));
    let has_multiple = modules.len() > 1;
    let is_minor = move |module: &&ModuleFiles| has_multiple && module.is_single_operation();
    // Lazy, so that taking the first reads few files.
    let user_modules = modules.clone().into_iter().filter(move |it| !is_minor(it));
    user_modules.chain(modules.into_iter().filter(is_minor))
}

/// Returns the highest-ranked module that matches `name`, or of all modules, and the number of
/// candidates.
pub fn pick_module<'a>(
    modules: &'a [ModuleFiles],
    name: Option<&str>,
) -> Result<(&'a ModuleFiles, usize), String> {
    let candidates =
        || (modules.iter()).filter(|module| name.is_none_or(|name| module.matches_name(name)));
    let best = rank_modules(candidates()).next().ok_or_else(|| {
        let names: Vec<&str> = rank_modules(modules).map(|it| &*it.name).collect();
        format!(
            "there is no module named {}; there are: {}",
            name.unwrap_or_default(),
            names.join(", ")
        )
    })?;
    Ok((best, candidates().count()))
}
