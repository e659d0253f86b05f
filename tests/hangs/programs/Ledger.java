import java.util.concurrent.Phaser;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;

/** Posts two entries at once, which lock the same two accounts in opposite orders. */
public class Ledger {
  private static final Phaser bothHoldOne = new Phaser(2);

  private static void post(Lock debit, Lock credit) {
    debit.lock();
    bothHoldOne.arriveAndAwaitAdvance();
    credit.lock();
  }

  public static void main(String[] args) throws InterruptedException {
    Lock cash = new ReentrantLock();
    Lock stock = new ReentrantLock();
    Thread purchase = new Thread(() -> post(stock, cash), "purchase");
    purchase.start();
    new Thread(() -> post(cash, stock), "sale").start();
    purchase.join();
  }
}
