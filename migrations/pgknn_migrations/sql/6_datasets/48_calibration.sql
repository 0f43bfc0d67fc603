-- When upkeep renews a calibration.

-- A dataset with no target gets none until someone has asked it for an outlier score.
CREATE OR REPLACE FUNCTION knn._is_calibration_due(ds knn._datasets) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    stored knn._calibrations := (SELECT c FROM knn._calibrations c WHERE dataset = ds.uuid);
    fit knn._fits := knn._current_fit(ds.uuid);
BEGIN
    RETURN (CASE WHEN ds.description ->> 'target' IS NULL THEN stored.key IS NOT NULL ELSE fit.labelled END
            AND NOT row_security_active(ds.relation) AND fit.rows >= coalesce((ds.description #>> '{settings,k}')::int, 1)
            AND (stored.key IS DISTINCT FROM knn._own_calibration_key(ds)
                 OR knn._is_due_after(knn._changes_so_far(ds.uuid) - stored.changes, stored.rows))) IS TRUE;
END $$;
