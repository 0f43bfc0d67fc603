-- Noticing that an index has drifted. knn._total_drift says what that is.

-- Whether to queue a rebuild. None follows one that is under way, has failed or was cancelled, until the fit changes.
CREATE OR REPLACE FUNCTION knn._is_rebuild_due(dataset_id uuid) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    index knn._indexes := (SELECT i FROM knn._indexes i WHERE dataset = dataset_id AND held_out IS NULL ORDER BY id DESC LIMIT 1);
BEGIN
    IF index.id IS NULL THEN
        RETURN false;
    END IF;
    RETURN knn._needs_rebuild(index.id)
        AND NOT EXISTS (SELECT FROM knn._jobs WHERE dataset = dataset_id AND kind = 'index' AND id >= index.job AND status <> 'done')
        AND EXISTS (SELECT FROM knn._datasets, knn._current_fit(dataset_id) fit
                    WHERE uuid = dataset_id AND fit.rows > 0 AND (NOT fit.small OR description #>> '{settings,algorithm}' = 'hnsw'));
END $$;

-- For staged rows that are about to be merged into a table with the same columns, while its triggers are off.
CREATE OR REPLACE FUNCTION knn._record_merge_drift(old knn._datasets, staged knn._datasets) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    select_points text := format('SELECT %s AS id, %s AS point FROM',
                                 knn._field(knn._column_in_role(old.description, 'id')), knn._feature_row(old.description));
    moved record;
BEGIN
    IF EXISTS (SELECT FROM knn._indexes WHERE dataset = old.uuid) THEN
        EXECUTE format('SELECT count(new.id) AS added, count(old.id) AS removed
                        FROM (%1$s %2$s r) old FULL JOIN (%1$s %3$s r) new ON new.id = old.id
                        WHERE record_image_ne(new.point, old.point) IS NOT FALSE', select_points, old.relation, staged.relation)
        INTO moved;
        INSERT INTO knn._log (dataset, is_edit, added, removed) VALUES (old.uuid, false, moved.added, moved.removed);
    END IF;
END $$;
