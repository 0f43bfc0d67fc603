-- Applying the settings that a tune job chose, and undoing that.

-- Settings that were kept beside an enum target's `labels`, with class weights that have followed any rename since.
CREATE OR REPLACE FUNCTION knn._present_settings(description jsonb, kept jsonb) RETURNS jsonb LANGUAGE sql STABLE STRICT
RETURN knn._with_current_labels(
    description || jsonb_build_object('settings', kept - '{labels,learned,calibration}'::text[])
        || jsonb_strip_nulls(jsonb_build_object('labels', kept -> 'labels')),
    (description ->> 'relation')::oid) -> 'settings';

-- Locks the dataset's settings and then the job, the order in which dropping the dataset takes them.
CREATE OR REPLACE FUNCTION knn._lock_job(job bigint, OUT description jsonb, OUT chosen jsonb, OUT replaced jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM knn._check_job_owner(job, current_user);
    SELECT (knn._configure(d.name, '{}')).description INTO description
    FROM knn._jobs j JOIN knn._job_datasets d ON d.uuid = j.dataset WHERE j.id = job;
    SELECT knn._present_settings(description, (j.result -> 'apply')::jsonb || jsonb_build_object('labels', j.result -> 'labels')),
        knn._present_settings(description, j.replaced)
    INTO chosen, replaced FROM knn._jobs j WHERE j.id = job FOR NO KEY UPDATE;
END $$;

-- A job's settings may name a column that has since been dropped, renamed or excluded. The user gave none of them, so a
-- refusal says where they are from.
CREATE OR REPLACE FUNCTION knn._configure_from_job(job bigint, dataset text, settings jsonb, learned boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM knn._configure(dataset, settings, learned);
EXCEPTION WHEN invalid_parameter_value THEN
    RAISE invalid_parameter_value USING
        MESSAGE = format('The settings kept with job %s do not suit dataset "%s" as it is now, so nothing has changed.', job, dataset),
        DETAIL = SQLERRM,
        HINT = format('Tune again, or correct them and pass them to configure: %s', left((settings - 'learned_metric')::text, 500));
END $$;

CREATE OR REPLACE FUNCTION knn.apply(job bigint) RETURNS jsonb LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    locked record := knn._lock_job(job);
    earlier jsonb;
BEGIN
    IF locked.chosen IS NULL THEN
        RAISE 'Job % (%, %) has no settings to apply.', job, (knn._job(job)).kind, (knn._job(job)).status
            USING ERRCODE = '22023', HINT = 'Apply a tune job once its status in knn.jobs is done.';
    END IF;
    SELECT coalesce(jsonb_object_agg(key, value), '{}') INTO earlier
    FROM jsonb_each(locked.description -> 'settings') WHERE locked.chosen ? key;
    IF locked.chosen ?| '{features,exclude}' THEN
        -- What the user asked for, not the list that it came to. A feature that leaves takes its weight along.
        earlier := earlier || jsonb_build_object(
            'features', locked.description #> '{options,features}', 'exclude', locked.description #> '{options,exclude}',
            'feature_weights', locked.description #> '{settings,feature_weights}');
    END IF;
    IF locked.description ? 'learned_metric' THEN
        earlier := earlier || jsonb_build_object('learned_metric', locked.description #> '{learned_metric,id}');
    END IF;
    IF locked.chosen ? 'metric' THEN  -- the default weights follow it
        earlier := earlier || jsonb_build_object('weights', locked.description #> '{settings,weights}');
    END IF;
    earlier := earlier || jsonb_build_object(
        'labels', locked.description -> 'labels', 'learned', locked.description #> '{options,learned}',
        'calibration', (SELECT to_jsonb(c) FROM knn._calibrations c WHERE dataset = (locked.description ->> 'uuid')::uuid));
    -- Applying twice must not make the job's own settings the ones to restore.
    UPDATE knn._jobs SET replaced = coalesce(replaced, earlier), applied_at = clock_timestamp() WHERE id = job;
    PERFORM knn._configure_from_job(job, locked.description ->> 'name', locked.chosen);  -- only now, or it would drop the metric to restore
    RETURN locked.chosen - 'learned_metric';
END $$;
COMMENT ON FUNCTION knn.apply IS
'Gives the dataset the settings that a finished tune job chose, all at once, and returns them. knn.restore undoes it.';

CREATE OR REPLACE FUNCTION knn.restore(job bigint) RETURNS jsonb LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    locked record := knn._lock_job(job);
    kept jsonb := (knn._job(job)).replaced;
BEGIN
    IF locked.replaced IS NULL THEN
        RAISE 'Job % is not applied, so there is nothing to restore.', job
            USING ERRCODE = '22023', HINT = 'The column applied_at of knn.jobs shows which jobs are.';
    END IF;
    PERFORM knn._configure_from_job(job, locked.description ->> 'name', locked.replaced, learned => kept @> '{"learned": true}');
    PERFORM knn._store_calibration(jsonb_populate_record(NULL::knn._calibrations, kept -> 'calibration'))
    WHERE kept -> 'calibration' <> 'null';
    UPDATE knn._jobs SET replaced = NULL, applied_at = NULL WHERE id = job;
    RETURN locked.replaced - 'learned_metric';
END $$;
COMMENT ON FUNCTION knn.restore IS 'Gives the dataset back the settings that knn.apply replaced, with their calibration, and returns the settings.';
