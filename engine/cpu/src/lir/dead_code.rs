//! Dead code elimination: removes unused values and label parameters.

use super::{Function, Op, Val, ValueList};

impl Function {
    pub(super) fn eliminate_dead_code(&mut self) {
        let mut edges: Vec<Vec<ValueList>> = vec![Vec::new(); self.labels.len()];
        let mut live = vec![false; self.insts.len()];
        let mut worklist: Vec<Val> = Vec::new();
        for &inst in &self.order {
            match self.op(inst) {
                // An argument is live only if its parameter is.
                Op::Jump(label, list) => {
                    edges[label.index()].push(list);
                    live[inst.index()] = true;
                }
                op if op.has_effect() => worklist.push(inst),
                _ => {}
            }
        }
        let mut owners = vec![None; self.insts.len()];
        for (label, data) in self.labels.iter().enumerate() {
            for (position, param) in data.params.iter().enumerate() {
                owners[param.index()] = Some((label, position));
            }
        }
        while let Some(value) = worklist.pop() {
            if std::mem::replace(&mut live[value.index()], true) {
                continue;
            }
            worklist.extend(self.get_operands(self.op(value)));
            if let Some((label, position)) = owners[value.index()] {
                worklist.extend(
                    edges[label]
                        .iter()
                        .map(|&list| self.get_list(list)[position]),
                );
            }
        }
        self.order.retain(|inst| live[inst.index()]);
        for (data, lists) in self.labels.iter_mut().zip(edges) {
            for list in lists {
                let mut params = data.params.iter();
                self.lists[list.0 as usize]
                    .retain(|_| params.next().is_some_and(|p| live[p.index()]));
            }
            data.params.retain(|param| live[param.index()]);
        }
    }
}
