//! The CPU or a GPU behind one type, with the weights that are kept on it.

use std::cell::RefCell;

use vdiag_cuda::Cuda;
use vdiag_image::{RgbImage, Size};
use vdiag_record as record;
use vdiag_record::{Architecture, Reason, Worded};
use vdiag_tower::{ActivationCache, Backend, Compute, Cpu, Options, Preview, Run, Tower, WeightCache};

use crate::{Device, DeviceOptions, Error, Progress, memory};

type Ran = Result<record::Image, vdiag_tower::Error>;

/// The values of a tower's output, and of each of its side outputs.
pub(crate) type Outputs = Vec<Vec<f32>>;

/// Runs one image again and again, each time from the latest stage that its options allow.
pub(crate) type Rerun<'a> = dyn FnMut(&RgbImage, &Options, &mut Progress) -> Ran + 'a;

pub struct AnyBackend {
    chosen: Chosen,
    why_not_a_gpu: Option<vdiag_cuda::Error>,
    gpu_is_shared: bool,
}

enum Chosen {
    Cpu(WithWeights<Cpu>),
    Cuda(Box<WithWeights<Cuda>>),
}

struct WithWeights<B: Backend> {
    weights: RefCell<WeightCache<B>>,
    budget: u64,
    backend: B,
}

/// `Backend` has associated types, so it cannot be a trait object.
macro_rules! on_chosen {
    ($any:expr, |$chosen:ident| $work:expr) => {
        match &$any.chosen {
            Chosen::Cpu($chosen) => $work,
            Chosen::Cuda($chosen) => $work,
        }
    };
}

impl AnyBackend {
    /// A GPU is tested first.
    pub fn open(options: &DeviceOptions) -> Result<Self, Error> {
        let open_gpu = |index: usize| Cuda::open_tested(index, options.cublas.as_deref());
        // If none passes, it is the first one's error that is shown.
        let open_any_gpu = || {
            let count = Cuda::count()?;
            open_gpu(0).or_else(|first| (1..count).find_map(|index| open_gpu(index).ok()).ok_or(first))
        };
        match options.implied_device()? {
            Device::Cpu => Ok(Self::on_the_cpu(options, None)),
            Device::Cuda(index) => Self::on_a_gpu(open_gpu(index)?, options),
            Device::Auto => match open_any_gpu() {
                Ok(cuda) => Self::on_a_gpu(cuda, options),
                Err(error) => Ok(Self::on_the_cpu(options, Some(error))),
            },
        }
    }

    fn on_the_cpu(options: &DeviceOptions, why_not_a_gpu: Option<vdiag_cuda::Error>) -> Self {
        let cpu = Cpu::new(options.emulate.unwrap_or(Architecture::Ampere), options.exact);
        let budget = options.weight_cache.unwrap_or_else(memory::budget_on_the_cpu);
        Self { chosen: Chosen::Cpu(WithWeights::new(cpu, budget)), why_not_a_gpu, gpu_is_shared: false }
    }

    fn on_a_gpu(cuda: Cuda, options: &DeviceOptions) -> Result<Self, Error> {
        let budget = match options.weight_cache {
            Some(bytes) => bytes,
            None if options.gpu_is_shared => 0,
            None => memory::budget_on_a_gpu(cuda.free_memory()?),
        };
        cuda.release_unused_memory()?;
        let chosen = Chosen::Cuda(Box::new(WithWeights::new(cuda, budget)));
        Ok(Self { chosen, why_not_a_gpu: None, gpu_is_shared: options.gpu_is_shared })
    }

    /// A server that finds too little free memory moves its tower to the CPU, and then looks healthy.
    fn leaving_room<T>(&self, ran: Result<T, vdiag_tower::Error>) -> Result<T, vdiag_tower::Error> {
        let released = match &self.chosen {
            Chosen::Cuda(gpu) if self.gpu_is_shared => gpu.backend.release_unused_memory(),
            _ => Ok(()),
        };
        ran.and_then(|value| Ok(released.map(|()| value)?))
    }

    /// Why `auto` took the CPU.
    pub fn why_not_a_gpu(&self) -> Option<Worded<Reason>> {
        let error = self.why_not_a_gpu.as_ref()?;
        let meaning = match error {
            vdiag_cuda::Error::NoDriver(_) => Reason::NoNvidiaDriver,
            vdiag_cuda::Error::OutOfMemory => Reason::OutOfMemory,
            _ => error.to_string().into(),
        };
        Some(Worded::with_text(meaning, error))
    }

    pub fn device(&self) -> record::Device {
        on_chosen!(self, |chosen| chosen.backend.device())
    }

    pub fn architecture(&self) -> Architecture {
        on_chosen!(self, |chosen| chosen.backend.architecture())
    }

    /// As [`Backend::screens_in_bf16`].
    pub(crate) fn screens_in_bf16(&self) -> bool {
        on_chosen!(self, |chosen| chosen.backend.screens_in_bf16())
    }

    /// As [`Tower::check_options`].
    pub fn check_options(&self, tower: &Tower, options: &Options) -> Result<(), vdiag_tower::Error> {
        on_chosen!(self, |chosen| tower.check_options(&chosen.backend, options))
    }

    /// As [`Tower::work`].
    pub fn work(&self, tower: &Tower, size: Size, options: &Options) -> Result<f64, vdiag_tower::Error> {
        on_chosen!(self, |chosen| tower.work(&chosen.backend, size, options))
    }

    /// As [`Tower::run`], without the outputs, and with the weights that earlier images left.
    pub fn run(&self, tower: &Tower, image: &RgbImage, options: &Options, progress: &mut Progress) -> Ran {
        self.leaving_room(on_chosen!(self, |chosen| {
            chosen.run(tower, None, image, options, progress).map(|run| run.image)
        }))
    }

    /// On the CPU, as [`Tower::run_with_a_preview`]. A GPU ends too soon to gain from that, and has less memory to spare.
    pub(crate) fn run_with_a_preview(
        &self,
        tower: &Tower,
        image: &RgbImage,
        options: &Options,
        (preview, progress): (&mut Preview, &mut Progress),
    ) -> Ran {
        let Chosen::Cpu(cpu) = &self.chosen else { return self.run(tower, image, options, progress) };
        let (weights, room) = (&mut cpu.weights.borrow_mut(), memory::spare());
        tower.run_with_a_preview(&cpu.backend, weights, (room, preview), image, options, progress).map(|run| run.image)
    }

    /// With the outputs of the f32 lane.
    pub(crate) fn run_with_outputs(
        &self,
        tower: &Tower,
        image: &RgbImage,
        options: &Options,
        progress: &mut Progress,
    ) -> Result<(record::Image, Outputs), vdiag_tower::Error> {
        on_chosen!(self, |chosen| {
            let run = chosen.run(tower, None, image, options, progress)?;
            let in_f32 = run.outputs.iter().filter(|(lane, _)| *lane == Compute::F32).map(|(_, output)| output);
            let values = |output| chosen.backend.download(output).map(|values| values.into_iter().collect());
            Ok((run.image, in_f32.chain(&run.side_outputs).map(values).collect::<Result<_, _>>()?))
        })
    }

    pub(crate) fn rerunner<'a>(&'a self, tower: &'a Tower) -> Box<Rerun<'a>> {
        on_chosen!(self, |chosen| {
            let mut activations = ActivationCache::default();
            Box::new(move |image, options, progress| {
                let ran = chosen.run(tower, Some(&mut activations), image, options, progress).map(|run| run.image);
                self.leaving_room(ran)
            })
        })
    }

    /// How many bytes of prepared weights it holds.
    pub fn cached_bytes(&self) -> u64 {
        on_chosen!(self, |chosen| chosen.weights.borrow().used())
    }

    /// Frees the prepared weights. Later images may keep theirs again.
    pub fn drop_weights(&self) {
        on_chosen!(self, |chosen| *chosen.weights.borrow_mut() = WeightCache::new(chosen.budget));
    }
}

impl<B: Backend> WithWeights<B> {
    fn new(backend: B, budget: u64) -> Self {
        Self { weights: WeightCache::new(budget).into(), budget, backend }
    }

    fn run(
        &self,
        tower: &Tower,
        mut activations: Option<&mut ActivationCache<B>>,
        image: &RgbImage,
        options: &Options,
        progress: &mut Progress,
    ) -> Result<Run<B>, vdiag_tower::Error> {
        let mut weights = self.weights.borrow_mut();
        let mut run = |weights: &mut WeightCache<B>| {
            tower.run_cached(&self.backend, weights, activations.as_deref_mut(), image, options, progress)
        };
        match run(&mut weights) {
            // An image that fits without the kept weights must not fail because of them.
            Err(error) if is_out_of_memory(&error) && weights.used() > 0 => {
                *weights = WeightCache::new(0);
                run(&mut weights)
            }
            ran => ran,
        }
    }
}

fn is_out_of_memory(error: &vdiag_tower::Error) -> bool {
    let vdiag_tower::Error::Device(error) = error else { return false };
    matches!(error.downcast_ref(), Some(vdiag_cuda::Error::OutOfMemory))
}
