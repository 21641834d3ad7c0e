//! What a result says should make its reader doubt it. Each warning is worded here, and nowhere else.

use crate::Reason;
use crate::sentences::sentences;

sentences! {
    /// Its fields follow the same rules as those of a [`Reason`].
    pub enum Warning {
        Withheld => "A warning is withheld, since it may quote private text.",

        // The input.
        RenderedPdf =>
            "vdiag rendered the pages of a PDF itself. Another renderer or resolution gives slightly different \
             pixels, so give --dpi as your pipeline has it, and confirm a doubtful page with your own image of it.",
        Animation { file: String } => "{file} is an animation, and only its first frame is tested.",
        FirstPageOnly { file: String, pages: usize } =>
            "{file} has {pages} pages, and only the first is tested. Name another as in {file}#2.",
        PromptUnused => "A captured request has its own prompt, so --prompt is not used for it.",
        SuspectUnused { check: String } =>
            "{check} draws its own images, whose answers are known, so yours is not sent.",
        TowerUnused { check: String } => "{check} makes no use of the [tower].",
        WeightsUnused => "Only token-count uses --weights.",
        AxisUnused { axis: String } => "Nothing uses {{{axis}}}, so that axis only repeats the same cells.",
        ProjectorAssumed { file: String } =>
            "there are several projector files, and {file} was taken; --model names another",
        MaxPixelsWithTiles => "--max-pixels does nothing for a model that cuts tiles; --no-split makes it one tile",
        MaxPixelsWithFixedSize => "--max-pixels does nothing for a model that takes one fixed size",
        NoSplitWithPixelLimits =>
            "--no-split does nothing for a model that cuts no tiles; --max-pixels shrinks its images",
        NoSplitWithFixedSize => "--no-split does nothing for a model that cuts no tiles",

        // The server.
        TowerOnTheCpu =>
            "The vision encoder ran on the CPU although the model was on a GPU, so this says nothing about f16 on \
             that GPU.",
        MixedProcessors { cells: String } =>
            "The vision encoder ran on the CPU in some cells ({cells}) while others used a GPU. A CPU does not sum in \
             f16, so their letters cannot be compared. Set require in [server] to rule this out.",
        UnreadVariable { variable: String } =>
            "The server's program and libraries never mention {variable}, so setting it probably changed nothing.",
        VariablesNotChecked => "Whether the server reads the variables that were set could not be checked.",
        IgnoredOption { option: String } => "The server's log says that it ignored the option {option}.",
        UnreadableLog { file: String, error: String } => "The log {file} cannot be read: {error}.",
        StopFailed { error: String } => "{error}.",
        StillListening { url: String } =>
            "A server still listens at {url}, and vdiag cannot find its process. Stop it, or give a stop command.",
        RunnerErrorDropped { error: String } =>
            "Ollama did not pass on its runner's error, which its log gives as: {error}",
        ReadOnlyStore =>
            "This Ollama needs a folder named manifests-v2 in its store, and cannot make it since the store is \
             read-only. Make an empty one beside the folder named manifests, and run this again.",

        // The requests.
        OnlyThinking { step: String } =>
            "The answer to {step} never left the thinking field, so its content is empty and most clients would show \
             nothing. Check the model's template, or turn its thinking off.",
        PromptCut => "The server cut a prompt to fit its context, so the model may not have seen the whole image.",
        FewImageTokens { tokens: u64 } =>
            "An image added only {tokens} tokens to the prompt, so the server may have dropped it.",
        CachedImage { step: String } =>
            "The image {step} came from the server's cache, so the vision encoder did not run for it.",
        CachedRepeats =>
            "This Ollama answers a repeated image from its prompt cache, so the repeats are probably no new trials; a \
             matrix with repeats starts the server anew for each trial.",
        CachesStayOn =>
            "vdiag knows no way to turn this server's caches off. If it has any, the repeats were fewer trials.",
        MayHaveCured { last: u64, failed: u64 } =>
            "The last prompt ({last} tokens) was no shorter than the failed exchange ({failed}), so it may have cured \
             the server. Use a smaller good image.",
        NoRecoveryFromRepeat => "When the suspect was sent a second time, the server did not recover.",
        Translated =>
            "The request was captured for Ollama's API, which this server lacks, so it was put into OpenAI's, without \
             its tool calls.",
        ShapeMayBreakTheServer =>
            "The good requests have the shape of the captured one, and that shape may itself have broken the server. \
             To find out, restart it and give vdiag a --reset command, or let vdiag start it.",
        BrokenBeforehand => "The server was broken before the first request, and vdiag has reset it since.",
        FailsWithGoodImages =>
            "The request also fails with good images and a plain request does not, so the cause is its text, its \
             options or its number of images. The good requests here are plain ones. `vdiag bisect request` narrows \
             the cause down.",
        FailsWithAShortQuestion =>
            "The request also fails with a short question as its last text, and that question alone does not, so the cause \
            is its other messages or its options. The good requests here are plain ones. `vdiag bisect request` narrows \
            the cause down.",
        RequestNotSaved { error: String } => "The failing request was not saved: {error}.",

        // A comparison.
        NothingToChange =>
            "This server runs already, and its requests have no option that changes how it computes.",
        NoSettingsKnown => "vdiag knows no setting of this server that could be made plainer.",
        TooLargeForTheCpu { gigabytes: u64, free: u64 } =>
            "The model is too large for the CPU: its weights take {gigabytes} GB, and {free} GB are free. So the \
             GPU's kernels were not compared with the CPU's.",
        TooSlowOnTheCpu { seconds: u64 } =>
            "The model is too large for the CPU within this budget: it did not answer there in {seconds} s. So the \
             GPU's kernels were not compared with the CPU's. Raise --budget to include them.",
        SettingsDropped { change: String } => "The server did not work with {change}, so that was not compared.",
        SettingIgnored { change: String } => "The server's log shows that {change} did not take effect.",
        DiffersFromItself =>
            "The fault comes and goes: the unchanged server answers the same request differently another time, by \
             more than rounding explains. So one start with a setting proves nothing, and no setting is blamed.",
        SavedRunIsShorter => "The saved run had a lower token limit, so the end of your reply was not compared.",
        SentAsAPlainChat =>
            "Ollama's /v1 routes ignore its options, so your request's texts and images were compared on /api/chat. \
             For a client of /v1, an option belongs in the Modelfile.",
        NotComparedInside { why: String } => "The two were not compared inside the model: {why}.",
        LanguageModelNotCompared { why: String } => "The language model's file was not compared with the original: {why}.",
        TensorsNotCompared { names: String } => "These were not compared with the original: {names}.",
        EncoderNotCompared { why: String } => "The vision encoder was not compared with the original in full: {why}.",
        NoSingleChange => "No small change makes the server agree with its plainest configuration.",
        SearchUnfinished => "The budget ran out before the smallest change was found. Raise --budget.",
        SavedRunHasMore => "The saved run also has replies to requests that were not given now, and so not compared.",
        SavedRunHadAFault => "The saved run had found a fault in its own server, so it is a doubtful reference.",

        // A trace.
        NothingTraced { replies: String } =>
            "Nothing inside the program was measured. Its replies alone were {replies}.",
        PagesNotTraced { error: String } =>
            "Nothing inside the program was measured for some or all pages, which then have no peak: {error}.",
        NoVisionGraph { number: usize, step: String } =>
            "No vision graph ran for request {number} ({step}): its image was cached or dropped.",
        EmulationIncomplete { gap: Reason } => "The emulation is incomplete: {gap}.",
        NothingEmulated =>
            "No product with a weight was emulated, since none has F16 weights. The f16 sums inside a GPU's kernels \
             for quantized weights are not emulated.",
        PromotedNothing { weight: String, hint: String } =>
            "Promoting {weight} did nothing, since no product with that weight ran; {hint}",
        RecomputedNothing { name: String } =>
            "Recomputing {name} did nothing, since no weight or op of that name ran with a reference.",
        OutputNotJudged => "What the program printed does not read as a reply, and was not judged. If it is the model's answer, the cause is no \
             overflow; vdiag compare looks for others.",
        OnlyForGgml { option: String } => "{option} did nothing, since it works only in llama.cpp and Ollama.",
        OperandsNotSaved { error: String } => "The operands were not saved: {error}.",
        PromotedOnTheCpu { weight: String } =>
            "Promoting {weight} is useless here: ggml's CPU code ignores the flag. Store that weight as F32 instead.",
        PromotionOverridden { weight: String } =>
            "Promoting {weight} is useless here: GGML_CUDA_CUBLAS_COMPUTE_TYPE beats the flag. Unset that variable.",
        PromotionFails { weight: String } =>
            "Promoting {weight} is useless here: that product fails with the flag for f32 too.",
        PromotedNoF16 { weight: String } =>
            "Promoting {weight} is useless here: it is not stored as F16, so the emulated GPU would not sum it in \
             f16.",
        OtherGradesUntraced { untraced: String, traced: String } =>
            "Untraced, the server gave {untraced} and not {traced}. Tracing turns off compilation, fused kernels and CUDA graphs, \
             so the trace may not show what the server usually does.",
        OtherWordsUntraced =>
            "Untraced, the letters were the same and the suspect's reply was worded differently. Tracing prevents \
             compilation and fused kernels, which can change the rounding; so can sampling without a seed.",

        // A repair.
        TensorRenamed { loaded: String, stored: String } => "What the server calls {loaded} is {stored} in the file.",
        AlreadyWide { tensor: String } => "{tensor} is in a wide type already.",
        InAnotherFile { tensor: String } =>
            "{tensor} is in another file, and was left as it is. Trace the new file, and repair from that.",
        SplitModel { file: String } => "The model is split. The new file replaces only {file}, and must get that name.",
        OtherFormatLeftOut { file: String } =>
            "{file} holds weights in another format, which are not repaired. It was left out.",
        ExtraNormInLlamaCpp =>
            "llama.cpp up to b10488 adds a norm after this model's patches, which undoes the scaling of the stream. \
             Do not serve the new weights with it.",
        ModelNotChanged { error: String } => "A changed model could not be written, so it was not tried: {error}.",
        ModelfileLacks { part: String } => "The Modelfile lacks {part}.",
        NotTracedAgain { why: String } => "The server could not be traced with the new file: {why}",

        // The guard.
        GoodRequestRefused =>
            "The server refuses the guard's good request, so the guard cannot tell whether it is poisoned.",
        SilentModel =>
            "The model says nothing to the guard's good requests, and no reset has changed that, so its empty replies \
             are passed on. If it should have answered, restart the server and the guard.",
        UnreadableCompression =>
            "The server compresses its replies in a way that the guard has not asked for and cannot read, so they are \
             passed on without being judged.",
        IncidentNotSaved { number: u64, error: String } => "Incident {number} was not saved whole: {error}.",
    }
}
